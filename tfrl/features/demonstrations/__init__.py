"""What demonstrations add on-policy: a head start for the critic, and a fading cloning term."""
