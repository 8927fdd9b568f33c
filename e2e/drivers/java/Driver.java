import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Drives the Java client for the tests. See e2e/internal/client for the protocol. */
public final class Driver {
    static final Duration POLL = Duration.ofMillis(20);

    record Header(String key, byte[] value) {}

    record Record(long offset, long timestamp, byte[] key, byte[] value, List<Header> headers) {}

    record Config(String bootstrap, String clientId, String topic, int partition, String codec, boolean idempotent,
            String transactionalId, boolean readCommitted, String group, String groupProtocol,
            String host, boolean bootstrapOnce, boolean noAcks, boolean eager, Tls tls, Login login) {}

    record Tls(String ca, String cert, String key, String both) {}

    record Login(String mechanism, String user, String password) {}

    record Request(long session, String op, Config config, List<Record> records) {}

    record Reply(List<Record> records, String error) {}

    interface Session {
        List<Record> handle(Request request) throws Exception;
    }

    public static void main(String[] args) throws IOException {
        var json = new ObjectMapper();
        var sessions = new HashMap<Long, Session>();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            Reply reply;
            try {
                reply = new Reply(handle(sessions, json.readValue(line, Request.class)), null);
            } catch (Exception e) {
                e.printStackTrace();
                reply = new Reply(null, e.getCause() == null ? e.toString() : e + ", caused by " + e.getCause());
            }
            System.out.println(json.writeValueAsString(reply));
        }
        System.exit(0);
    }

    static List<Record> handle(Map<Long, Session> sessions, Request request) throws Exception {
        Config config = request.config();
        switch (request.op()) {
            case "producer" -> sessions.put(request.session(), producer(config));
            case "consumer" -> sessions.put(request.session(),
                    config.groupProtocol().equals("share") ? shareConsumer(config) : consumer(config));
            case "close" -> sessions.remove(request.session()).handle(request);
            default -> {
                return sessions.get(request.session()).handle(request);
            }
        }
        return null;
    }

    static Properties properties(Config config) {
        var properties = new Properties();
        properties.put("bootstrap.servers",
                config.host() == null ? config.bootstrap() : config.bootstrap().replaceFirst("[^:]*", config.host()));
        properties.put("client.id", config.clientId());
        properties.put("metric.reporters", ""); // JMX refuses two clients with one id.
        if (config.bootstrapOnce()) {
            properties.put("metadata.recovery.strategy", "none");
        }
        properties.put("security.protocol",
                (config.login() == null ? "" : "SASL_") + (config.tls() == null ? "PLAINTEXT" : "SSL"));
        if (config.tls() != null) {
            properties.put("ssl.truststore.type", "PEM");
            properties.put("ssl.truststore.location", config.tls().ca());
            if (config.tls().both() != null) {
                properties.put("ssl.keystore.type", "PEM");
                properties.put("ssl.keystore.location", config.tls().both());
            }
        }
        if (config.login() != null) {
            properties.put("sasl.mechanism", config.login().mechanism());
            properties.put("sasl.jaas.config", jaas(config.login()));
        }
        return properties;
    }

    static String jaas(Login login) {
        String module = switch (login.mechanism()) {
            case "PLAIN" -> "plain.PlainLoginModule required username='%s' password='%s';";
            case "OAUTHBEARER" -> "oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub='%s';";
            default -> "scram.ScramLoginModule required username='%s' password='%s';";
        };
        return "org.apache.kafka.common.security." + module.formatted(login.user(), login.password());
    }

    static Session producer(Config config) {
        Properties properties = properties(config);
        properties.put("compression.type", config.codec());
        properties.put("enable.idempotence", config.idempotent());
        properties.put("acks", config.noAcks() ? "0" : "all");
        properties.put("delivery.timeout.ms", 40_000);
        if (config.eager()) {
            properties.put("batch.size", 0);
            properties.put("linger.ms", 0);
            properties.put("retries", 0);
        } else if (!config.idempotent()) {
            properties.put("max.in.flight.requests.per.connection", 1);
        }
        if (!config.transactionalId().isEmpty()) {
            properties.put("transactional.id", config.transactionalId());
        }
        var producer = new KafkaProducer<>(properties, new ByteArraySerializer(), new ByteArraySerializer());
        if (!config.transactionalId().isEmpty()) {
            producer.initTransactions();
        }
        var sent = new ArrayList<Future<RecordMetadata>>();
        return request -> {
            switch (request.op()) {
                case "send" -> request.records().forEach(r -> sent.add(producer.send(toKafka(config, r))));
                case "flush" -> {
                    producer.flush();
                    return acknowledged(sent);
                }
                case "begin" -> producer.beginTransaction();
                case "commit" -> producer.commitTransaction();
                case "abort" -> producer.abortTransaction();
                case "close" -> producer.close(Duration.ofSeconds(5));
                default -> throw new UnsupportedOperationException(request.op());
            }
            return null;
        };
    }

    static List<Record> acknowledged(List<Future<RecordMetadata>> sent) throws Exception {
        try {
            var records = new ArrayList<Record>();
            for (var result : sent) {
                records.add(new Record(result.get().offset(), 0, null, null, null));
            }
            return records;
        } finally {
            sent.clear();
        }
    }

    static Session consumer(Config config) {
        Properties properties = properties(config);
        properties.put("fetch.max.wait.ms", 100);
        properties.put("auto.offset.reset", "earliest");
        properties.put("enable.auto.commit", false);
        properties.put("isolation.level", config.readCommitted() ? "read_committed" : "read_uncommitted");
        if (!config.group().isEmpty()) {
            properties.put("group.id", config.group());
        }
        if (config.groupProtocol().isEmpty()) {
            properties.put("heartbeat.interval.ms", 200);
        } else {
            properties.put("group.protocol", config.groupProtocol());
        }
        var consumer = new KafkaConsumer<>(properties, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        if (config.group().isEmpty()) {
            consumer.assign(List.of(new TopicPartition(config.topic(), config.partition())));
        } else {
            consumer.subscribe(List.of(config.topic()));
        }
        return request -> {
            switch (request.op()) {
                case "poll" -> {
                    return fromKafka(consumer.poll(POLL));
                }
                case "commit" -> consumer.commitSync();
                case "close" -> consumer.close();
                default -> throw new UnsupportedOperationException(request.op());
            }
            return null;
        };
    }

    static Session shareConsumer(Config config) {
        Properties properties = properties(config);
        properties.put("fetch.max.wait.ms", 100);
        properties.put("group.id", config.group());
        var consumer = new KafkaShareConsumer<>(properties, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.subscribe(List.of(config.topic()));
        return request -> {
            switch (request.op()) {
                case "poll" -> {
                    return fromKafka(consumer.poll(POLL));
                }
                case "commit" -> consumer.commitSync().values().forEach(result -> result.ifPresent(e -> {
                    throw e;
                }));
                case "close" -> consumer.close();
                default -> throw new UnsupportedOperationException(request.op());
            }
            return null;
        };
    }

    static ProducerRecord<byte[], byte[]> toKafka(Config config, Record r) {
        var record = new ProducerRecord<>(config.topic(), config.partition(), r.timestamp(), r.key(), r.value());
        if (r.headers() != null) {
            r.headers().forEach(h -> record.headers().add(h.key(), h.value()));
        }
        return record;
    }

    static List<Record> fromKafka(ConsumerRecords<byte[], byte[]> polled) {
        var records = new ArrayList<Record>();
        for (var r : polled) {
            var headers = new ArrayList<Header>();
            r.headers().forEach(h -> headers.add(new Header(h.key(), h.value())));
            records.add(new Record(r.offset(), r.timestamp(), r.key(), r.value(), headers));
        }
        return records;
    }
}
