"""A program that imports Django once, and then runs each Python file in a fork of itself.

Importing Django is most of what a short command costs. The product is not imported here, so each
fork loads it as a new process would. A request and its reply are a line of JSON each.
"""

import gc
import importlib
import json
import os
import sys
import types

PRELOADED = [
    'asyncio',
    'django.contrib.admin',
    'django.core.management.commands.migrate',
    'django.db.backends.postgresql.base',
    'django.db.backends.sqlite3.base',
    'django.template.defaulttags',
    'django.urls',
    'django.utils.log',
    'django.views.generic',
    'importlib.metadata',
    'msgspec',
    'pika',
]


def serve():
    """Returns only in a fork, with the request that the fork is for."""
    for line in sys.stdin:
        request = json.loads(line)
        if 'poll' in request:
            has_ended, status = os.waitpid(request['poll'], os.WNOHANG)
            reply = os.waitstatus_to_exitcode(status) if has_ended else None
        else:
            readable, writable = os.pipe()
            if (reply := os.fork()) == 0:
                os.setsid()
            os.close(writable)
            # The end of the pipe says that the fork has its own group, which can now be killed.
            os.read(readable, 1)
            os.close(readable)
            if reply == 0:
                return request
        print(json.dumps(reply), flush=True)
    sys.exit()


def become(arguments, folder, environment, logs):
    """Does what `python FILE ARGUMENTS` does. The interpreter then exits in its usual way."""
    for number, path in enumerate([os.devnull, *logs]):
        with open(path, 'ab' if number else 'rb') as file:
            os.dup2(file.fileno(), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv, sys.orig_argv = arguments, [sys.executable, *arguments]
    path = os.path.abspath(arguments[0])
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    main = sys.modules['__main__'] = types.ModuleType('__main__')
    main.__file__ = path
    with open(path, 'rb') as file:
        code = compile(file.read(), path, 'exec')
    exec(code, vars(main))


if __name__ == '__main__':
    # This folder's modules would hide those of a project.
    del sys.path[0]
    for name in PRELOADED:
        importlib.import_module(name)
    # Or else each fork's collector would walk all of these objects, and so copy their pages.
    gc.freeze()
    # A fork mostly imports, which makes many objects and little garbage.
    gc.set_threshold(20_000)
    become(**serve())
