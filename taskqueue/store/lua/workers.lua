-- The live workers, each with its number of tasks. With A.drain, those of that name are told to drain.
--include upkeep
upkeep()
local found = {}
for _, owner in ipairs(call('ZRANGE', LEASES, 0, -1)) do
  local worker = load_json('worker:' .. owner)
  if worker.name == A.drain then tell_worker(owner, 'drain', '') end
  worker.now, worker.running = NOW, call('SCARD', NS .. 'running:' .. owner)
  table.insert(found, cjson.encode(worker))
end
return found
