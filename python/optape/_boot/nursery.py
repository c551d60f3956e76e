"""The script that src/engines/torch/nursery.cc starts."""

if __name__ == "__main__":
    import signal

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    __import__("_optape_loader").load_package()

    from optape._grading.nursery import serve

    serve()
