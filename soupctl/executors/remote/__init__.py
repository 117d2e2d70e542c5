"""Running jobs on other machines, which share only the store with this one."""
