"""What this process may use of the machine."""


def usable_cpus() -> int:
    """With the affinity mask and a container's quota, both of which `os.cpu_count` ignores."""
    from joblib import cpu_count

    return int(cpu_count())
