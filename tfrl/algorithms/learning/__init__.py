"""What turns an algorithm's loss into gradient steps: samples, terms and optimisers."""
