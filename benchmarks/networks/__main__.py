from benchmarks.networks.latency import main

if __name__ == "__main__":
    main()
