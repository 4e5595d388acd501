"""For `accelerate launch -m hf_d2v` and `torchrun -m hf_d2v`."""

from hf_d2v_cli.main import main

if __name__ == "__main__":
    main()
