; What a traced kernel calls too often for Python to answer. `tracer.py` owns the table.

; The next record, the point at which the buffer is full, the next chunk, and the end of the share.
%Stream = type { ptr, ptr, i64, i64 }

@labkit_streams = external global %Stream

define ptr @labkit_trace_cursor(i64 %worker) {
  %stream = getelementptr %Stream, ptr @labkit_streams, i64 %worker
  ret ptr %stream
}

; The next chunk of this worker's own share, or -1. Stealing would make the counts depend on timing.
define i64 @labkit_claim(i64 %worker) {
  %next = getelementptr %Stream, ptr @labkit_streams, i64 %worker, i32 2
  %end_slot = getelementptr %Stream, ptr @labkit_streams, i64 %worker, i32 3
  %chunk = load i64, ptr %next
  %end = load i64, ptr %end_slot
  %following = add i64 %chunk, 1
  store i64 %following, ptr %next
  %exists = icmp slt i64 %chunk, %end
  %claimed = select i1 %exists, i64 %chunk, i64 -1
  ret i64 %claimed
}
