"""What demonstrations add to an on-policy update: a critic's head start and a fading cloning term."""
