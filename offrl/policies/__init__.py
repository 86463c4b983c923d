"""An agent with its scaling, and the files that hold one."""
