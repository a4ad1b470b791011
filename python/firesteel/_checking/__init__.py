"""The option `check`, which holds compiled code against eager."""
