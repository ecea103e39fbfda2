; What a task calls rarely, from inside its hot loops. These save the integer registers. Otherwise the
; task would keep its loop counters on the stack, for the sake of a call that hardly ever happens.
; `preserve_allcc` would save the vector registers too, but does not keep their upper halves.

define preserve_mostcc i1 @labkit_cold_poll(i64 %worker) {
  %stop = call i1 @labkit_poll(i64 %worker)
  ret i1 %stop
}

define preserve_mostcc void @labkit_cold_fail(i64 %worker, ptr %record, i64 %bytes) {
  call void @labkit_fail(i64 %worker, ptr %record, i64 %bytes)
  ret void
}
