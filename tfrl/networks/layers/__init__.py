"""The parts of a tower: its inputs, encoders, recurrent core and users' layers."""
