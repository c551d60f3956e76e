"""The script that src/worker/torch_worker.cc starts."""

if __name__ == "__main__":
    __import__("_optape_loader").load_package()

    from optape._worker.serving import serve

    serve()
