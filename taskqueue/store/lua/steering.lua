-- For the running attempt: records receipts, and gives the messages from index A.seen with their states.
-- With A.seal and no such message, later ones are undelivered: nothing can slip in before the finish.
--include records
local task = load_task(A.id)
if not holds(task, A.token) then return nil end
local receipts = NS .. 'receipts:' .. task.id
for message_id, state in pairs(A.receipts or {}) do
  call('HSET', receipts, message_id, state)
  wake('receipts:' .. task.id)
end
local found = {}
for i, message in ipairs(A.seen and call('LRANGE', NS .. 'steering:' .. task.id, A.seen, A.seen + 15) or {}) do
  found[i] = {message, call('HGET', receipts, cjson.decode(message).message_id)}
end
if A.seal and #found == 0 then
  task.sealed = true
  save(task)
end
return found
