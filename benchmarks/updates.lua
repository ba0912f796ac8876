-- Sends prepared requests in turn, and advances start_slot by 100 with every pass over them.
-- Arguments: the file of requests, the first start_slot, and "json" or "msgpack".
local requests, position, slot, packed = {}, 0, 0, false

local function split(text, separator)
  local parts, from = {}, 1
  while true do
    local first, last = text:find(separator, from, true)
    parts[#parts + 1] = text:sub(from, (first or 0) - 1)
    if not first then return parts end
    from = last + 1
  end
end

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for i, text in ipairs(split(file:read("*a"), "<next request>")) do
    requests[i] = split(text, "<start slot>")
  end
  slot, packed = tonumber(args[2]), args[3] == "msgpack"
end

function request()
  if position == #requests then position, slot = 0, slot + 100 end
  position = position + 1
  local function byte(shift) return bit.band(bit.rshift(slot, shift), 255) end
  local text = packed and string.char(0xce, byte(24), byte(16), byte(8), byte(0)) or string.format("%10d", slot)
  return table.concat(requests[position], text)
end

function done(summary, latency)
  io.write(string.format('{"ok": %d, "seconds": %f, "p50_ms": %f, "p99_ms": %f}\n',
    summary.requests - summary.errors.status, summary.duration / 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000))
end
