"""The local AWS and the function, running in real time, with a prompt that changes the cloud."""
