"""What a forked child may do with its parent's objects."""

from endings import PRELUDE, quiet_output

FORK = """
    import warnings

    def in_a_child(action):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if child == 0:
            action()
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
"""


def test_a_forked_child_releases_nothing_and_is_told_why_it_cannot_use_what_it_inherited():
    script = """
        from kinds import KINDS

        rig = Rig()
        closed, dropped, kept = ([kind.make(rig) for kind in KINDS.values()] for _ in range(3))
        dropped.append(loud(rig, "released"))
        buffer = rig.filled(6)
        rig.shut(rig.b)
        rig.launch(rig.b, "fill", loud(rig, "released after its work"), 1)

        def refusal(action, *arguments):
            try:
                action(*arguments)
            except RuntimeError as error:
                return "fork" in str(error)

        def child():
            with tenure.testing.count_calls() as calls:
                print([name for name, made in zip(KINDS, kept) if not refusal(KINDS[name].use, rig, made)])
                print(refusal(rig.a.sync), refusal(rig.pinned), refusal(rig.device.set_current))
                repr(kept)
                for made in closed:
                    made.close(wait=True)
                dropped.clear()
                gc.collect()
                print(tenure.drain() == tenure.report() == [])
            print(dict(calls))

        in_a_child(child)
        rig.open()
        rig.b.sync()
        for kind, made in zip(KINDS.values(), closed):
            kind.use(rig, made)
        rig.device.sync()
        print(rig.read(buffer))
        dropped.clear()
    """
    in_the_child = ["[]", "True True True", "True", "{}"]
    assert quiet_output(PRELUDE, FORK, script) == [
        *in_the_child,
        "released after its work",
        "{6}",
        "released",
    ]


def test_a_child_that_is_forked_before_the_first_use_has_cuda_and_a_later_one_never_hangs():
    script = """
        def use_cuda():
            rig = Rig()
            print(rig.read(rig.filled(3)))

        in_a_child(use_cuda)
        rig, done = Rig(), threading.Event()

        def churn():
            while not done.is_set():
                memory = rig.filled(1)
                rig.launch(rig.a, "fill", tenure.Buffer.from_handle(memory.handle, 1024, owner=memory), 1)
                rig.a.sync()
                tenure.report()

        threads = [threading.Thread(target=churn) for _ in range(2)]
        for thread in threads:
            thread.start()
        for _ in range(10):
            in_a_child(rig.a.close)
        done.set()
    """
    assert quiet_output(PRELUDE, FORK, script) == ["{3}"]
