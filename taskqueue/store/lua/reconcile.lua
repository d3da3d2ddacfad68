-- One round of upkeep. Gives {1 if more is due, files that the caller's site should delete}.
--include upkeep
local more = upkeep(A.site ~= nil) or run_due_jobs()
local trash = {}
if A.site then
  local key = NS .. 'trash:' .. A.site
  -- Entries leave only once the worker says that it has dealt with them.
  for _, entry in ipairs(A.emptied or {}) do
    if call('LINDEX', key, 0) == entry then call('LPOP', key) end
  end
  trash = call('LRANGE', key, 0, 2 * BATCH)
end
return {more and 1 or 0, trash}
