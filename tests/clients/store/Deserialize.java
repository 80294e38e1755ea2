import static java.nio.charset.StandardCharsets.UTF_8;

import com.bakdata.kafka.LargeMessageDeserializer;
import java.security.MessageDigest;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Reads a topic of one partition through bakdata's deserializer, and prints each blob's id,
 * vehicle, size and SHA-256.
 *
 * <p>Usage: java Deserialize.java TOPIC KEY=VALUE...
 */
class Deserialize {
  public static void main(String[] arguments) throws Exception {
    Properties settings = new Properties();
    settings.put("key.deserializer", StringDeserializer.class);
    settings.put("value.deserializer", LargeMessageDeserializer.class);
    settings.put("large.message.value.serde", Serdes.ByteArraySerde.class);
    settings.put("isolation.level", "read_committed");
    settings.put("fetch.max.wait.ms", "10");
    for (String setting : List.of(arguments).subList(1, arguments.length)) {
      String[] parts = setting.split("=", 2);
      settings.put(parts[0], parts[1]);
    }

    TopicPartition partition = new TopicPartition(arguments[0], 0);
    List<TopicPartition> partitions = List.of(partition);
    try (KafkaConsumer<String, byte[]> consumer = new KafkaConsumer<>(settings)) {
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      long end = consumer.endOffsets(partitions).get(partition);
      while (consumer.position(partition) < end) {
        for (ConsumerRecord<String, byte[]> record : consumer.poll(Duration.ofSeconds(1))) {
          print(record);
        }
      }
    }
    // The clients of the stores leave threads behind.
    System.exit(0);
  }

  private static void print(ConsumerRecord<String, byte[]> record) throws Exception {
    String id = new String(record.headers().lastHeader("pmgate-id").value(), UTF_8);
    byte[] blob = record.value();
    String sha256 = HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(blob));
    System.out.println(id + " " + record.key() + " " + blob.length + " " + sha256);
  }
}
