"""The bridge between a split check and its subject. Like the runner, it keeps to Python 3.7.

Each module imports only modules from the lines below its own, and nothing from the runner.

    check_end, subject_end      what each side does, and what the check refuses
    peer                        requests and answers, in both directions
    check_objects, library      the check's rules for what it lends and what it borrows
    references, exposure        objects that cross by reference, and how far they can be reached
    values, containers, plain   data that crosses by value
    proxies, exceptions, ...    local stand-ins for the other side's objects
    channel                     framed JSON over a pair of FIFOs

client.py is the program `harness-subject`.
"""
