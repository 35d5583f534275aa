"""The exceptions and the warning that are Tenure's own."""


class CUDAError(Exception):
    """A call into CUDA failed. ``code`` is what it returned, and ``call`` is its name."""

    __module__ = "tenure"

    def __init__(self, message: str = "", code: int | None = None, call: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.call = call


class CUDAOutOfMemoryError(CUDAError, MemoryError):
    """The driver has run out of memory, on the device or on the host."""

    __module__ = "tenure"


class NotSupportedError(CUDAError, NotImplementedError):
    """The driver or the device cannot do that. Programs expect either base."""


class NVRTCError(CUDAError):
    """NVRTC failed. The message carries its log."""

    __module__ = "tenure"


class CUDAWarning(RuntimeWarning):
    """Something failed that no call could or should raise, such as a release or a write to a cache."""

    __module__ = "tenure"


class RangeError(ValueError, OverflowError):
    """A size or an address is negative or too large. Programs written for cuda.core expect either base."""


class WidthError(TypeError, OverflowError):
    """An integer does not fit the C type that it is for. Programs expect either base."""


class KindError(TypeError, ValueError):
    """An argument is of the wrong kind, such as text for a number. Programs expect either base."""


class ExchangeValueError(BufferError, ValueError):
    """An array's description has a value that cannot be taken. Programs expect either base."""


class ExchangeTypeError(BufferError, TypeError):
    """An argument of an array protocol has the wrong form. Programs expect either base."""
