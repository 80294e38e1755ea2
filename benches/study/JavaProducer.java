import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Kafka's own producer, tuned for large blobs on a far link, with the keys of `pmgate load`.
 *
 * <p>The arguments are the brokers, the topic, a blob's bytes and the number of vehicles. Each line
 * of standard input is a turn's number of blobs, and a line of JSON gives the turn's cost.
 */
public class JavaProducer {
    public static void main(String[] arguments) throws Exception {
        var topic = arguments[1];
        var blob = new byte[Integer.parseInt(arguments[2])];
        new Random().nextBytes(blob);
        var keys = IntStream.range(0, Integer.parseInt(arguments[3]))
                .mapToObj(vehicle -> String.format(Locale.ROOT, "car-%06d", vehicle))
                .toList();
        // Idempotence and acks=all are its defaults.
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0],
                "batch.size", 1_000_000,
                "linger.ms", 5,
                "max.request.size", 16 << 20,
                "buffer.memory", 256L << 20,
                "send.buffer.bytes", -1);
        var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        var input = new BufferedReader(new InputStreamReader(System.in));

        try (var producer =
                new KafkaProducer<>(settings, new StringSerializer(), new ByteArraySerializer())) {
            for (String line; (line = input.readLine()) != null; ) {
                int blobs = Integer.parseInt(line);
                var deliveries = new ArrayList<Future<?>>(blobs);
                long cpuBefore = system.getProcessCpuTime();
                long start = System.nanoTime();
                for (int number = 0; number < blobs; number++) {
                    var key = keys.get(number % keys.size());
                    deliveries.add(producer.send(new ProducerRecord<>(topic, key, blob)));
                }
                producer.flush();
                double seconds = (System.nanoTime() - start) / 1e9;
                double cpuMicros = (system.getProcessCpuTime() - cpuBefore) / 1e3;
                // Throws if a blob was not delivered.
                for (var delivery : deliveries) {
                    delivery.get();
                }
                System.out.println("{\"blobs_per_second\": " + blobs / seconds
                        + ", \"cpu_us\": " + cpuMicros / blobs + "}");
            }
        }
    }
}
