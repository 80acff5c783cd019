"""Testing whether two programs agree, by running both on generated inputs."""
