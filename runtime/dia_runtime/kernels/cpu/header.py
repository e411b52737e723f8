"""The words of a kernel's first argument. Those that threads write lie on cache lines of their own.

After the header comes the count of each carrier. Then, for each array, its address and the bytes from one member of
the batch to the next: first the inputs, then each carrier's weights and positions, then the outputs.
"""

HALT = 0  # set to make all threads leave
FAULTED = 1  # set once any member has a fault
WOULD_SKIP = 2  # set by a kernel that only probes, as it leaves
TICKET = 8  # the next item of a team, or the next member for threads that work alone
DONE = 16  # how many items a team has finished
STEPS = 24  # how many steps of a stage's loop have begun
PART = 25  # how far the present long piece of work is, outside a stage's loop…
WHOLE = 26  # …and where it ends
BATCH = 32
ROWS = 33
TEAM = 34  # 1 if the threads share one member
FAULTS = 35  # for each member: 0, the step of a stage's loop that faulted (from 1), or −1 for any other fault
STOPS = 36  # the counts of steps after which to observe, then −1
NAP = 37  # a function that gives up the processor for a moment
FLUSHES = 38  # 1 if results too small to be normal become 0
SPARE = 39  # where the shared memory for each point starts…
POINTS = 40  # …and for how many it is
HEADER = 41
