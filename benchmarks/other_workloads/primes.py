"""Trial division: inner loops of very different lengths."""


def build(ti):
    @ti.kernel
    def count_below(n: int) -> int:
        count = 0
        for i in range(2, n):
            is_prime = 1
            for k in range(2, int(i**0.5) + 1):
                if i % k == 0:
                    is_prime = 0
                    break
            count += is_prime
        return count

    return lambda: count_below(300_000), lambda: count_below(300_000)
