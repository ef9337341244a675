"""The dynamic RNN: a user's step function, run over a batch that shrinks as its sequences end."""
