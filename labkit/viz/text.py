"""Numbers and names, as the charts and the panel write them."""

AXES = "ijklmnopqrst"


def show_time(milliseconds: float) -> str:
    if milliseconds >= 999.5:
        return f"{milliseconds / 1e3:.3g} s"
    return f"{milliseconds:.3g} ms" if milliseconds >= 0.1 else f"{milliseconds * 1e3:.3g} µs"


def show_count(count: float) -> str:
    power = min((len(str(round(float(f"{count:.3g}")))) - 1) // 3, 4)
    return f"{count / 1000**power:.3g}{('', 'k', 'M', 'G', 'T')[power]}"


def show_bytes(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def shorten(text: str, longest: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= longest else text[: longest - 1] + "…"
