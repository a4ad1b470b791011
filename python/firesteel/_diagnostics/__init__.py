"""Reports, notices and checks against eager."""
