import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.AppInfoParser;

/** Drives the Java clients of Kafka 0.9 and 0.10. See e2e/internal/client for the protocol. */
public final class OldDriver {
    static final long POLL_MS = 20;
    /** Timestamps came with 0.10, so this file reaches them by reflection. */
    static final boolean TIMESTAMPS = !AppInfoParser.getVersion().startsWith("0.9.");

    record Record(long offset, long timestamp, byte[] key, byte[] value) {}

    record Config(String bootstrap, String clientId, String topic, int partition, String codec, String group,
            Integer fetchBytes) {}

    record Request(long session, String op, Config config, List<Record> records) {}

    record Reply(List<Record> records, String error) {}

    interface Session {
        List<Record> handle(Request request) throws Exception;
    }

    public static void main(String[] args) throws IOException {
        var json = new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
        var sessions = new HashMap<Long, Session>();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            var reply = new Reply(null, null);
            try {
                Request request = json.readValue(line, Request.class);
                switch (request.op()) {
                    case "producer" -> sessions.put(request.session(), producer(request.config()));
                    case "consumer" -> sessions.put(request.session(), new Consumer(request.config()));
                    default -> reply = new Reply(sessions.get(request.session()).handle(request), null);
                }
            } catch (Exception e) {
                e.printStackTrace();
                reply = new Reply(null, e.toString());
            }
            System.out.println(json.writeValueAsString(reply));
        }
        System.exit(0);
    }

    static Properties properties(Config config) {
        var properties = new Properties();
        properties.put("bootstrap.servers", config.bootstrap());
        properties.put("client.id", config.clientId());
        return properties;
    }

    static Session producer(Config config) {
        Properties properties = properties(config);
        properties.put("compression.type", config.codec());
        var producer = new KafkaProducer<>(properties, new ByteArraySerializer(), new ByteArraySerializer());
        var sent = new ArrayList<Future<RecordMetadata>>();
        return request -> {
            switch (request.op()) {
                case "send" -> {
                    for (Record r : request.records()) {
                        sent.add(producer.send(toKafka(config, r)));
                    }
                }
                case "flush" -> {
                    return acknowledged(sent);
                }
                case "close" -> producer.close(5, TimeUnit.SECONDS);
                default -> throw new UnsupportedOperationException(request.op());
            }
            return null;
        };
    }

    static List<Record> acknowledged(List<Future<RecordMetadata>> sent) throws Exception {
        try {
            var records = new ArrayList<Record>();
            for (var result : sent) {
                records.add(new Record(result.get().offset(), 0, null, null));
            }
            return records;
        } finally {
            sent.clear();
        }
    }

    /** Has a thread of its own: whatever its timeout, a poll blocks until the group's other members poll too. */
    static final class Consumer implements Session {
        final ExecutorService thread = Executors.newSingleThreadExecutor();
        final KafkaConsumer<byte[], byte[]> consumer;
        Future<ConsumerRecords<byte[], byte[]>> polling;

        Consumer(Config config) {
            Properties properties = properties(config);
            properties.put("group.id", config.group().isEmpty() ? "unused" : config.group());
            properties.put("auto.offset.reset", "earliest");
            properties.put("enable.auto.commit", false);
            properties.put("fetch.max.wait.ms", 100);
            properties.put("heartbeat.interval.ms", 200);
            properties.put("session.timeout.ms", 30_000);
            if (config.fetchBytes() != null) {
                properties.put("max.partition.fetch.bytes", config.fetchBytes());
            }
            consumer = new KafkaConsumer<>(properties, new ByteArrayDeserializer(), new ByteArrayDeserializer());
            if (config.group().isEmpty()) {
                consumer.assign(List.of(new TopicPartition(config.topic(), config.partition())));
            } else {
                consumer.subscribe(List.of(config.topic()));
            }
        }

        @Override
        public List<Record> handle(Request request) throws Exception {
            switch (request.op()) {
                case "poll" -> {
                    return poll();
                }
                case "commit" -> thread.submit(() -> consumer.commitSync()).get();
                case "close" -> {
                    thread.submit(() -> close(request.config())).get();
                    thread.shutdown();
                }
                default -> throw new UnsupportedOperationException(request.op());
            }
            return null;
        }

        /** 0.9 may hang up before its LeaveGroup is read, and the group would then wait out the session. */
        void close(Config config) {
            if (!config.group().isEmpty()) {
                consumer.unsubscribe();
                consumer.committed(new TopicPartition(config.topic(), 0)); // Its reply follows LeaveGroup's.
            }
            consumer.close();
        }

        List<Record> poll() throws Exception {
            if (polling == null) {
                polling = thread.submit(() -> consumer.poll(POLL_MS));
            }
            var records = new ArrayList<Record>();
            try {
                for (var r : polling.get(2 * POLL_MS, TimeUnit.MILLISECONDS)) {
                    records.add(fromKafka(r));
                }
                polling = null;
            } catch (TimeoutException e) {
                // A later call collects it.
            }
            return records;
        }
    }

    @SuppressWarnings("unchecked")
    static ProducerRecord<byte[], byte[]> toKafka(Config config, Record r) throws ReflectiveOperationException {
        if (!TIMESTAMPS) {
            return new ProducerRecord<>(config.topic(), config.partition(), r.key(), r.value());
        }
        return ProducerRecord.class.getConstructor(String.class, Integer.class, Long.class, Object.class, Object.class)
                .newInstance(config.topic(), config.partition(), r.timestamp(), r.key(), r.value());
    }

    static Record fromKafka(ConsumerRecord<byte[], byte[]> r) throws ReflectiveOperationException {
        long timestamp = TIMESTAMPS ? (long) ConsumerRecord.class.getMethod("timestamp").invoke(r) : -1;
        return new Record(r.offset(), timestamp, r.key(), r.value());
    }
}
