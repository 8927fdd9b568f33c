-- Drives lua-resty-kafka, under the name that Debian gives it. The argument is
-- its version of Produce. See e2e/internal/client for the protocol.
local api_version = ...
local json = require "cjson"
local kafka = require "nginx.kafka.producer"

local TIMEOUT_MS = 40000

local function open(config)
    local host, port = config.bootstrap:match("(.+):(%d+)")
    local producer = kafka:new({ { host = host, port = tonumber(port) } }, {
        api_version = api_version,
        partitioner = function() return config.partition end,
        request_timeout = TIMEOUT_MS,
        socket_timeout = TIMEOUT_MS,
    })
    producer.client.client_id = config.clientId -- The library has no setting, and takes the worker's pid.
    return producer
end

-- Returns the records' offsets, or the first error.
local function send(producer, topic, records)
    local acknowledged = {}
    for _, r in ipairs(records) do
        local next_offset, err = producer:send(topic, ngx.decode_base64(r.key), ngx.decode_base64(r.value))
        if not next_offset then
            return nil, err
        end
        table.insert(acknowledged, { offset = tonumber(next_offset) - 1 })
    end
    return acknowledged
end

local producers = {}
for line in io.lines() do
    ngx.update_time() -- nginx's clock stood still during the read, and timeouts count from it.
    local request, records, err = json.decode(line), nil, nil
    if request.op == "producer" then
        producers[request.session] = open(request.config)
    elseif request.op == "send" then
        records, err = send(producers[request.session], request.config.topic, request.records)
    elseif request.op ~= "flush" and request.op ~= "close" then
        err = "unknown op " .. request.op
    end
    io.write(json.encode({ records = records, error = err }), "\n")
    io.flush()
end
os.exit(0)
