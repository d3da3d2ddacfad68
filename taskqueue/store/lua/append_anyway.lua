-- As append, for the last few bytes of a task while Redis is full.
--include output
--include appending
return append_output()
