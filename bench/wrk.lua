-- Arguments: files with the body to post and, optionally, the reply to expect.
-- Ends with one line of JSON.

local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

local function read(path)
  local file = assert(io.open(path, "rb"))
  local content = file:read("*a")
  file:close()
  return content
end

-- A batch may round differently from a single row, so numbers need only be close. MLServer gives
-- each reply an id of its own.
local function same(body, expected)
  local id = '"id":"[%x-]+"'
  body, expected = body:gsub(id, ""), expected:gsub(id, "")
  local number = "%-?%d[%d.eE+-]*"
  if body:gsub(number, "0") ~= expected:gsub(number, "0") then
    return false
  end
  local next_expected = expected:gmatch(number)
  for text in body:gmatch(number) do
    if math.abs(tonumber(text) - tonumber(next_expected())) > 1e-5 then
      return false
    end
  end
  return true
end

function init(args)
  wrk.method = "POST"
  wrk.body = read(args[1])
  wrong = 0
  if args[2] then
    local expected = read(args[2])
    -- wrk keeps reply bodies only when this function exists.
    function response(_, _, body)
      if body ~= expected and not same(body, expected) then
        wrong = wrong + 1
      end
    end
  end
end

function done(summary, latency)
  local errors, wrong = 0, 0
  for _, count in pairs(summary.errors) do
    errors = errors + count
  end
  for _, thread in ipairs(threads) do
    wrong = wrong + thread:get("wrong")
  end
  print(string.format(
    '{"requests":%d,"duration_us":%d,"p50_us":%d,"p99_us":%d,"errors":%d,"wrong":%d}',
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99), errors,
    wrong))
end
