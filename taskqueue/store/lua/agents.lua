-- The agents offered in the last day: {name, description}.
local found = {}
for i, name in ipairs(call('ZRANGEBYSCORE', NS .. 'agents', NOW - DAY, '+inf')) do
  found[i] = {name, call('HGET', NS .. 'agent_descriptions', name) or ''}
end
return found
