"""Long chains of objects that each keep the one before."""

from endings import quiet_output


def test_a_chain_of_any_kind_is_destroyed_without_recursion():
    script = """
        import sys, threading, weakref
        import numpy, tenure
        from support import Rig
        from tenure.texture import ResourceDescriptor
        from tenure.utils import StridedMemoryView

        rig = Rig()
        view = lambda exporter: StridedMemoryView.from_any_interface(exporter, -1)
        owned = lambda owner: tenure.Buffer.from_handle(rig.result.handle, 64, owner=owner)
        linear = lambda buffer: ResourceDescriptor.from_linear(buffer, format="uint8", num_channels=1)
        links = {
            "views": view,
            "views with a new type": lambda last: view(last).view(dtype="int8"),
            "views of arrays": lambda last: StridedMemoryView.from_array_interface(numpy.asarray(last)),
            "views through DLPack": lambda last: view(numpy.from_dlpack(last)),
            "views of owned buffers": lambda last: owned(last).view("uint8"),
            "memoryviews": lambda last: memoryview(owned(last)),
            "descriptors": lambda last: linear(owned(last)),
        }

        def build_and_drop():
            for name, link in links.items():
                last = rig.pinned(64).view("uint8")
                first = weakref.ref(last)
                for _ in range(length if name == "views" else length // 10):
                    last = link(last)
                del last
                tenure.drain()
                assert first() is None, name
            print("dropped")

        # A small stack shows recursion in a short chain. Python 3.13 lets its own objects nest 10,000 deep.
        stack, length = (8 << 20, 200_000) if sys.version_info[:2] == (3, 13) else (256 << 10, 20_000)
        threading.stack_size(stack)
        thread = threading.Thread(target=build_and_drop)
        thread.start()
        thread.join()
    """
    assert quiet_output(script) == ["dropped"]
