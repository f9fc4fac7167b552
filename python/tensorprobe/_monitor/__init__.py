"""The monitor, as far as it is the same for every framework. Adapters subclass its parts."""
