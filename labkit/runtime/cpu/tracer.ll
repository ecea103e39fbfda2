; What a traced kernel calls too often for Python to answer. `tracer.py` owns the table.

%Stream = type {
  ptr,  ; 0: the next record
  ptr,  ; 1: the point at which the buffer is full
  i64,  ; 2: the next chunk
  i64,  ; 3: the end of the share
  i64,  ; 4: the address of the current row of counters
  i64,  ; 5: that of the first row
  i64,  ; 6: the bytes of a row
  i64   ; 7: the chunks for each row
}

@labkit_streams = external global %Stream

declare i1 @labkit_poll(i64)
declare void @labkit_fail(i64, ptr, i64)

define ptr @labkit_trace_cursor(i64 %worker) {
  %stream = getelementptr %Stream, ptr @labkit_streams, i64 %worker
  ret ptr %stream
}

define ptr @labkit_counters(i64 %worker) {
  %row = getelementptr %Stream, ptr @labkit_streams, i64 %worker, i32 4
  ret ptr %row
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
  br i1 %exists, label %found, label %none
found:
  %row_slot = call ptr @labkit_counters(i64 %worker)
  %first_slot = getelementptr i64, ptr %row_slot, i64 1
  %bytes_slot = getelementptr i64, ptr %row_slot, i64 2
  %chunks_slot = getelementptr i64, ptr %row_slot, i64 3
  %first = load i64, ptr %first_slot
  %bytes = load i64, ptr %bytes_slot
  %chunks = load i64, ptr %chunks_slot
  %number = udiv i64 %chunk, %chunks
  %offset = mul i64 %number, %bytes
  %row = add i64 %first, %offset
  store i64 %row, ptr %row_slot
  ret i64 %chunk
none:
  ret i64 -1
}
