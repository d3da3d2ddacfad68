-- A launcher's unread notices, oldest first. Reading consumes nothing.
-- Gives {now, outstanding, unread, time of the newest, {{notice, time, view}, ...}}.
--include views
--include sessions
keep_up()
if A.session and stored_format then visit_session(A.session, A.joined) end
local inbox = NS .. 'inbox:' .. A.launcher
local flat = A.limit > 0 and call('ZRANGE', inbox, A.skip, A.skip + A.limit - 1, 'WITHSCORES') or {}
local notices = {}
for i = 1, #flat, 2 do
  local task = load_task(string.match(flat[i], '^[^:]+'))
  if task then table.insert(notices, {flat[i], tonumber(flat[i + 1]), view(task, A.tail)}) end
end
local newest = tonumber(call('ZRANGE', inbox, -1, -1, 'WITHSCORES')[2]) or 0
return {NOW, outstanding(A.launcher), call('ZCARD', inbox), newest, notices}
