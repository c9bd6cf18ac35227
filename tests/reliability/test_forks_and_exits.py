"""Forking, and exiting, while other threads are at work."""

import os
import re
import threading
import time
import traceback
from pathlib import Path

import llvmlite.binding as llvm
from capped import capped, run_script

import rushlight as rl


def square(x):
    return (x @ x).sum()


def in_a_child(check):
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    try:
        check()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def compiles_and_runs():
    assert rl.compile(lambda x: square(x) + 1)(rl.ones(200, 200)).item() == 200**3 + 1


@capped
def test_a_fork_while_other_threads_use_the_pool():
    rl.set_num_threads(3)
    fast, x, stopped, results = rl.compile(square), rl.ones(200, 200), threading.Event(), set()
    fast(x)

    def serve():
        while not stopped.is_set():
            results.add(fast(x).item())

    def check():
        assert fast(x).item() == 200**3
        assert len(os.listdir("/proc/self/task")) == 3  # It has workers of its own.

    servers = [threading.Thread(target=serve) for _ in range(2)]
    for server in servers:
        server.start()
    for _ in range(10):
        in_a_child(check)
    stopped.set()
    for server in servers:
        server.join()
    assert results == {200**3}


@capped
def test_a_fork_while_another_thread_is_inside_llvm(tmp_path):
    os.environ["RUSHLIGHT_CACHE_DIR"] = str(tmp_path)
    inside = threading.Event()

    def linger():
        if not inside.is_set():
            inside.set()
            time.sleep(0.3)

    llvm.ffi.register_lock_callback(linger, lambda: None)
    compiler = threading.Thread(target=compiles_and_runs)
    compiler.start()
    inside.wait()
    in_a_child(compiles_and_runs)
    compiler.join()


@capped
def test_a_fork_while_another_thread_compiles_the_same_function():
    inside, forked = threading.Event(), threading.Event()

    def function(x):
        if threading.current_thread() is not threading.main_thread():
            inside.set()
            forked.wait()
        return square(x)

    def check():
        assert fast(rl.ones(3, 3)).item() == 27

    fast = rl.compile(function)
    compiler = threading.Thread(target=check)
    compiler.start()
    inside.wait()
    in_a_child(check)
    forked.set()
    compiler.join()
    check()


@capped
def test_a_fork_while_another_thread_draws_in_compiled_code():
    fast, stopped = rl.compile(lambda: rl.rand(1 << 20).mean()), threading.Event()
    fast()

    def draw():
        while not stopped.is_set():
            fast()

    def check():
        assert 0.4 < fast().item() < 0.6 and 0 <= rl.rand(()).item() < 1

    drawer = threading.Thread(target=draw)
    drawer.start()
    for _ in range(5):
        in_a_child(check)
    stopped.set()
    drawer.join()


def test_a_fork_while_another_thread_makes_the_first_use_of_the_library():
    script = """
        import os, sys, threading, time, rushlight as rl
        def linger(event, arguments):
            if event == "import" and arguments[0] == "rushlight.tensors.tensor" and not inside.is_set():
                inside.set()
                time.sleep(0.2)
        inside = threading.Event()
        sys.addaudithook(linger)
        threading.Thread(target=lambda: rl.ones(1)).start()
        inside.wait()
        child = os.fork()
        assert rl.ones(3).sum().item() == 3
        assert child == 0 or os.waitpid(child, 0)[1] == 0
    """
    run_script(script)


def test_every_lock_is_one_that_a_child_can_take():
    library = Path(rl.__file__).parent
    unsafe = re.compile(r"threading\.R?Lock\(|functools\.cached_property|functools import .*cached_property")
    users = [
        str(path.relative_to(library)) for path in library.rglob("*.py") if unsafe.search(path.read_text())
    ]
    assert users == ["core/forks.py"], "use new_lock and cached_property from rushlight.core.forks"


WORK = {
    "running": "fast(rl.ones(1 << 22))",
    "looping": "rl.compile(lambda x: rl.while_loop(lambda y: y > 0, lambda y: (y * 2,), [x]))(rl.ones(()))",
    "compiling": "rl.compile(lambda x: (x @ x).softmax(0) @ x)(rl.ones(size, size))",
}


def test_exit_while_a_daemon_thread_is_inside_llvm():
    """Handlers that run at exit, even those from before the import, can still wait for a compilation."""
    script = r"""
        import atexit, threading, time
        atexit.register(lambda: (go.set(), inside.wait(), time.sleep(0.01), print("done")))
        import llvmlite.binding as llvm
        from rushlight.kernels import machine_code, target
        from rushlight.runtime import linking
        function = "define i64 @f{0}(i64 %a) {{ %b = sdiv i64 %a, {0}  ret i64 %b }}"
        source = "\n".join(map(function.format, range(3, 1500)))
        def generate():
            go.wait()
            machine = machine_code._machine(target.host_target())
            module = llvm.parse_assembly(source)
            inside.set()
            machine.emit_object(module)
        go, inside = threading.Event(), threading.Event()
        threading.Thread(target=generate, daemon=True).start()
    """
    assert run_script(script) == "done\n"


def test_exit_while_daemon_threads_are_at_work(tmp_path):
    script = f"""
        import itertools, threading, time, rushlight as rl
        rl.set_num_threads(3)
        fast = rl.compile(lambda x: (x[:, None] - x).sin().sum(1), [{{0: "n"}}])
        fast(rl.ones(500))
        def repeat(work):
            for size in itertools.count(30):
                eval(work)
        for work in {list(WORK.values())}:
            threading.Thread(target=repeat, args=[work], daemon=True).start()
        time.sleep(0.7)
        print("done")
    """
    assert run_script(script, environment={"RUSHLIGHT_CACHE_DIR": str(tmp_path)}) == "done\n"
