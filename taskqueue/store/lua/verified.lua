-- Whether a session has verified a plan item. With A.evidence, records that first.
--include sessions
local key = NS .. 'verified:' .. A.session
if A.evidence then
  visit_session(A.session)
  call('HSET', key, A.item, A.evidence)
end
return call('HEXISTS', key, A.item)
