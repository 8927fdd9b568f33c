// Drives a stock KafkaJS consumer, which has no codec but gzip.
// See e2e/internal/client for the protocol.
'use strict'

const readline = require('node:readline')
const { setTimeout: sleep } = require('node:timers/promises')
const { Kafka } = require('kafkajs')

/**
 * @typedef {{bootstrap: string, clientId: string, topic: string, group: string}} Config
 * @typedef {{session: number, op: string, config: Config}} Request
 * @typedef {{key: string, value: ?string}} Header
 * @typedef {{offset: number, timestamp: number, key: ?string, value: ?string, headers: Header[]}} KafkaRecord
 * @typedef {{poll: () => Promise<KafkaRecord[]>, close: () => Promise<void>}} Session
 */

const POLL_MS = 20

/** @type {Map<number, Session>} */
const sessions = new Map()

/** @type {(data: ?Buffer) => ?string} */
const base64 = (data) => data && data.toString('base64')

/** @type {(message: import('kafkajs').KafkaMessage) => KafkaRecord} */
const toRecord = (message) => ({
  offset: Number(message.offset),
  timestamp: Number(message.timestamp),
  key: base64(message.key),
  value: base64(message.value),
  headers: Object.entries(message.headers ?? {}).map(([key, value]) => ({ key, value: base64(value) })),
})

/** @type {(config: Config) => Promise<Session>} */
async function openConsumer(config) {
  const kafka = new Kafka({
    brokers: [config.bootstrap],
    clientId: config.clientId,
    logCreator: () => (entry) => console.error(entry.label, entry.log.message), // stdout carries replies
  })
  const consumer = kafka.consumer({ groupId: config.group, maxWaitTimeInMs: 100 })
  /** @type {KafkaRecord[]} */
  const records = []
  /** @type {Error | undefined} */
  let crash
  consumer.on(consumer.events.CRASH, (event) => {
    crash = event.payload.error
  })
  await consumer.connect()
  await consumer.subscribe({ topic: config.topic, fromBeginning: true })
  await consumer.run({ eachMessage: async ({ message }) => void records.push(toRecord(message)) })
  return {
    async poll() {
      await sleep(POLL_MS)
      if (crash) throw crash
      return records.splice(0)
    },
    close: () => consumer.disconnect(),
  }
}

/** @type {(request: Request) => Promise<KafkaRecord[] | void>} */
async function handle({ session, op, config }) {
  switch (op) {
    case 'consumer':
      return void sessions.set(session, await openConsumer(config))
    case 'poll':
    case 'close':
      return sessions.get(session)[op]()
    default:
      throw new Error(`unknown op ${op}`)
  }
}

/** @type {() => Promise<never>} */
async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const reply = await handle(JSON.parse(line)).then(
      (records) => ({ records }),
      (error) => ({ error: String(error) }),
    )
    console.log(JSON.stringify(reply))
  }
  process.exit()
}

main()
