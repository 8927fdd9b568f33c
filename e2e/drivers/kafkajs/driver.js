// Drives stock KafkaJS, which has no codec but gzip.
// See e2e/internal/client for the protocol.
'use strict'

const readline = require('node:readline')
const { setTimeout: sleep } = require('node:timers/promises')
const { Kafka, Partitioners } = require('kafkajs')

/**
 * @typedef {{bootstrap: string, clientId: string, topic: string, partition: number, group: string}} Config
 * @typedef {{session: number, op: string, config: Config, records?: KafkaRecord[]}} Request
 * @typedef {{key: string, value: ?string}} Header
 * @typedef {{offset: number, timestamp: number, key: ?string, value: ?string, headers: Header[]}} KafkaRecord
 * @typedef {Object<string, (records: KafkaRecord[]) => Promise<{offset: number}[] | void>>} Session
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

/** @type {(text: ?string) => ?Buffer} */
const bytes = (text) => (text === null ? null : Buffer.from(text, 'base64'))

/** @type {(record: KafkaRecord, partition: number) => import('kafkajs').Message} */
const toMessage = (record, partition) => ({
  partition,
  timestamp: record.timestamp,
  key: bytes(record.key),
  value: bytes(record.value),
  headers: Object.fromEntries((record.headers ?? []).map(({ key, value }) => [key, bytes(value)])),
})

/** @type {(config: Config) => Kafka} */
const newClient = (config) =>
  new Kafka({
    brokers: [config.bootstrap],
    clientId: config.clientId,
    logCreator: () => (entry) => console.error(entry.label, entry.log.message), // stdout carries replies
  })

/** @type {(config: Config) => Promise<Session>} */
async function openProducer(config) {
  const producer = newClient(config).producer({ createPartitioner: Partitioners.DefaultPartitioner })
  await producer.connect()
  /** @type {Promise<{offset: number}[]>[]} */
  const sent = []
  return {
    async send(records) {
      const messages = records.map((record) => toMessage(record, config.partition))
      const acknowledged = producer
        .send({ topic: config.topic, messages })
        .then(([{ baseOffset }]) => records.map((_, i) => ({ offset: Number(baseOffset) + i })))
      acknowledged.catch(() => {}) // The flush reports it. Unhandled until then, it would end Node.
      sent.push(acknowledged)
    },
    flush: async () => (await Promise.all(sent.splice(0))).flat(),
    close: () => producer.disconnect(),
  }
}

/** @type {(config: Config) => Promise<Session>} */
async function openConsumer(config) {
  const consumer = newClient(config).consumer({ groupId: config.group, maxWaitTimeInMs: 100 })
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

/** @type {(request: Request) => Promise<{offset: number}[] | void>} */
async function handle({ session, op, config, records }) {
  switch (op) {
    case 'producer':
      return void sessions.set(session, await openProducer(config))
    case 'consumer':
      return void sessions.set(session, await openConsumer(config))
    case 'send':
    case 'flush':
    case 'poll':
    case 'close':
      return sessions.get(session)[op](records)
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
