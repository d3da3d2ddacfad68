-- An upload holds what it has found or sent until an hour after its last step, so a repeat carries on from there.
--include content
local TURN = NS .. 'content_turn:' .. A.place .. ':' .. A.root

-- False while another upload is sending the same tree. That only saves bytes: nothing else relies on it.
local function carry_on_upload()
  schedule('release ' .. A.upload, NOW + DAY / 24)
  if (call('GET', TURN) or A.upload) ~= A.upload then return false end
  call('SET', TURN, A.upload, 'PX', 5000)
  return true
end

local function stored(id)
  return call('EXISTS', NS .. 'content:' .. A.place .. ':' .. id) == 1
end
