-- Jobs that end a session whose only client has gone. Part of follow_ups, which declares `jobs`.
--include sessions
--include transitions

-- The client stopped renewing. The grace starts only now: had Redis been away, it has time to report back.
function jobs.absent(name)
  local session = load_json('session:' .. name)
  if session and session.attendance then schedule('abandoned ' .. name, NOW + session.attendance.grace) end
end

function jobs.abandoned(name)
  local session = load_json('session:' .. name)
  if not (session and session.attendance) then return end
  local policy = session.policy or session.attendance.default_policy
  session.turn, session.ended = 'closed', {policy = policy, at = NOW}
  if policy == 'cancel' then sweep('s:' .. name, SESSION_ENDED) end
  if policy == 'keep' then session.muted = tonumber(call('GET', NS .. 'seq')) end
  save_session(name, session)
  wake('events')
end
