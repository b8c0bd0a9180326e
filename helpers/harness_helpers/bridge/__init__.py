"""The bridge between a split check and its subject. Like the runner, it keeps to Python 3.7.

Imports run down this list or along a line, never in a circle, and never to the runner.

    check_end, check_server     what a test may ask of the subject, and the subject of the check
    subject_end, streams        the subject's side, which trusts the check
    peer, iterators             requests and answers, in both directions
    check_objects, library      the check's rules for what it lends and what it borrows
    references, exposure        objects that cross by reference, and how far they can be reached
    exceptions, placeholders    stand-ins for exceptions, and for what could not cross
    subclasses, signatures      a test's subclass of the worker's class; a callable's parameters
    failures                    telling the check's verdicts from other exceptions
    proxies                     stand-ins for the other side's objects and classes
    values, containers, plain   data that crosses by value
    channel, source, client     framed JSON; the check's own source; the program `harness-subject`

The check's side reads hostile input. To audit it, start at check_server.py and check_objects.py.
"""
