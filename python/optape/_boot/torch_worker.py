"""The script that src/engines/torch/torch_worker.cc starts."""

if __name__ == "__main__":
    import signal

    # Ctrl-C reaches the whole group, and optape has the word for it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    __import__("_optape_loader").load_package()

    from optape._worker.serving import serve

    serve()
