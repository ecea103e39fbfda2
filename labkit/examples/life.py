"""Conway's Game of Life in 2 bytes a cell, or in a quarter of a byte, with the same kernel."""

import numpy as np

import labkit as ti

WORD = 32


def declare_board(n, packed):
    if not packed:
        return ti.field(ti.u8, shape=(n, n))
    if n % WORD:
        raise ValueError(f"a packed board's side must be a multiple of {WORD}, and {n} is not")
    board = ti.field(ti.types.quant.int(bits=1, signed=False))
    ti.root.dense(ti.ij, (n, n // WORD)).quant_array(ti.j, WORD, max_num_bits=WORD).place(board)
    return board


@ti.kernel
def evolve(old: ti.template(), new: ti.template()):
    ti.loop_config(bit_vectorize=True)
    for i, j in old:
        around = ti.u8(0)
        for a, b in ti.static(ti.ndrange((-1, 2), (-1, 2))):
            if ti.static(a != 0 or b != 0):
                around += ti.u8(old[i + a, j + b])
        new[i, j] = (around == 3) | ((around == 2) & (old[i, j] == 1))


@ti.kernel
def sow(board: ti.template(), share: float):
    for i, j in board:
        board[i, j] = ti.random() < share


@ti.kernel
def count(board: ti.template()) -> ti.i64:
    alive = ti.i64(0)
    for i, j in board:
        alive += board[i, j]
    return alive  # type: ignore[no-any-return]


class Life:
    """A random board of `n` x `n` cells. All beyond its edge is dead."""

    def __init__(self, n=512, packed=True):
        self.board, self.spare = declare_board(n, packed), declare_board(n, packed)
        sow(self.board, 0.3)

    def step(self, generations=1):
        for _ in range(generations):
            evolve(self.board, self.spare)
            self.board, self.spare = self.spare, self.board

    def population(self):
        return count(self.board)

    def picture(self):
        return self.board.to_numpy().astype(np.float32)


def main():
    ti.init()
    life = Life()
    gui = ti.GUI("Game of Life", res=life.board.shape)

    def draw():
        life.step()
        gui.set_image(life.picture())

    gui.animate(draw)


if __name__ == "__main__":
    main()
