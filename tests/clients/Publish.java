import static java.nio.charset.StandardCharsets.UTF_8;

import com.hivemq.client.mqtt.MqttClient;
import com.hivemq.client.mqtt.MqttClientBuilder;
import com.hivemq.client.mqtt.MqttClientSslConfig;
import com.hivemq.client.mqtt.datatypes.MqttQos;
import com.hivemq.client.mqtt.lifecycle.MqttClientDisconnectedContext;
import com.hivemq.client.mqtt.mqtt3.Mqtt3AsyncClient;
import com.hivemq.client.mqtt.mqtt3.Mqtt3ClientBuilder;
import com.hivemq.client.mqtt.mqtt5.Mqtt5AsyncClient;
import com.hivemq.client.mqtt.mqtt5.Mqtt5ClientBuilder;
import com.hivemq.client.mqtt.mqtt5.exceptions.Mqtt5MessageException;
import java.io.BufferedReader;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.PrivateKey;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.TrustManagerFactory;

/**
 * Publishes with HiveMQ's MQTT client, on any number of named connections. It reads commands and
 * prints events, one a line, with tabs between the fields.
 *
 * <pre>
 * NAME connect SETTING=VALUE...   NAME connected, at each CONNACK
 * NAME publish NUMBER BASE64      NAME published NUMBER, or NAME failed NUMBER CAUSE
 * NAME close
 * </pre>
 */
class Publish {
  private final String name;
  private final Map<String, String> settings = new HashMap<>();
  private Function<byte[], CompletableFuture<?>> publish;
  private Runnable disconnect;
  private volatile boolean closed;

  public static void main(String[] arguments) throws Exception {
    Map<String, Publish> connections = new HashMap<>();
    BufferedReader commands = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = commands.readLine()) != null; ) {
      String[] fields = line.split("\t");
      String name = fields[0];
      switch (fields[1]) {
        case "connect" ->
            connections.put(name, new Publish(name, Arrays.copyOfRange(fields, 2, fields.length)));
        case "publish" -> connections.get(name).send(fields[2], fields[3]);
        case "close" -> connections.get(name).close();
        default -> throw new IllegalArgumentException(line);
      }
    }
    // The client's threads would keep the JVM alive.
    System.exit(0);
  }

  private Publish(String name, String[] pairs) throws Exception {
    this.name = name;
    for (String pair : pairs) {
      String[] halves = pair.split("=", 2);
      settings.put(halves[0], halves[1]);
    }
    MqttClientBuilder builder =
        MqttClient.builder()
            .identifier(settings.get("clientId"))
            .serverHost("127.0.0.1")
            .serverPort(Integer.parseInt(settings.get("port")))
            .sslConfig(settings.containsKey("authority") ? tls() : null)
            .addConnectedListener(context -> report("connected"))
            .addDisconnectedListener(this::disconnected);
    MqttQos qos = MqttQos.fromCode(Integer.parseInt(settings.get("qos")));
    if (settings.get("version").equals("5")) {
      connect(builder.useMqttVersion5(), settings.get("topic"), qos);
    } else {
      connect(builder.useMqttVersion3(), settings.get("topic"), qos);
    }
  }

  private void connect(Mqtt3ClientBuilder builder, String topic, MqttQos qos) {
    if (settings.containsKey("password")) {
      byte[] password = settings.get("password").getBytes(UTF_8);
      builder = builder.simpleAuth().username("ignored").password(password).applySimpleAuth();
    }
    Mqtt3AsyncClient client = builder.buildAsync();
    publish = payload -> client.publishWith().topic(topic).qos(qos).payload(payload).send();
    disconnect = client::disconnect;
    client.connectWith().cleanSession(!isSet("keepSession")).send();
  }

  private void connect(Mqtt5ClientBuilder builder, String topic, MqttQos qos) {
    if (settings.containsKey("password")) {
      // Version 5 allows a password without a user name.
      byte[] password = settings.get("password").getBytes(UTF_8);
      builder = builder.simpleAuth().password(password).applySimpleAuth();
    }
    Mqtt5AsyncClient client = builder.buildAsync();
    // A negative acknowledgement completes the future normally, with an error in its result.
    publish =
        payload ->
            client.publishWith().topic(topic).qos(qos).payload(payload).send()
                .thenCompose(
                    result ->
                        result.getError().isPresent()
                            ? CompletableFuture.failedFuture(result.getError().get())
                            : CompletableFuture.completedFuture(result));
    disconnect = client::disconnect;
    boolean keep = isSet("keepSession");
    client.connectWith().cleanStart(!keep).sessionExpiryInterval(keep ? 3600 : 0).send();
  }

  private void disconnected(MqttClientDisconnectedContext context) {
    if (closed) {
      return;
    }
    System.err.println(settings.get("clientId") + " is disconnected: " + context.getCause());
    // A restarted gateway has no sessions. By default the client then fails what is in flight.
    context
        .getReconnector()
        .reconnect(isSet("reconnect"))
        .republishIfSessionExpired(isSet("reconnect"))
        .delay(1, TimeUnit.SECONDS);
  }

  private void send(String number, String base64) {
    publish
        .apply(Base64.getDecoder().decode(base64))
        .whenComplete(
            (result, error) -> {
              if (error == null) {
                report("published", number);
              } else {
                report("failed", number, describe(error));
              }
            });
  }

  private void close() {
    closed = true;
    disconnect.run();
  }

  private boolean isSet(String setting) {
    return Boolean.parseBoolean(settings.get(setting));
  }

  private void report(String... event) {
    System.out.println(name + "\t" + String.join("\t", event));
  }

  private static String describe(Throwable error) {
    if (error instanceof Mqtt5MessageException refusal) {
      return refusal.getMqttMessage().toString();
    }
    return error.getCause() == null ? error.toString() : describe(error.getCause());
  }

  private MqttClientSslConfig tls() throws Exception {
    KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
    store.load(null, null);
    store.setCertificateEntry("authority", certificate(settings.get("authority")));
    TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
    trust.init(store);

    char[] noPassword = {};
    if (settings.containsKey("certificate")) {
      Certificate[] chain = {certificate(settings.get("certificate"))};
      store.setKeyEntry("vehicle", privateKey(settings.get("key")), noPassword, chain);
    }
    KeyManagerFactory keys = KeyManagerFactory.getInstance("PKIX");
    keys.init(store, noPassword);
    return MqttClientSslConfig.builder().trustManagerFactory(trust).keyManagerFactory(keys).build();
  }

  private static Certificate certificate(String file) throws Exception {
    try (InputStream pem = Files.newInputStream(Path.of(file))) {
      return CertificateFactory.getInstance("X.509").generateCertificate(pem);
    }
  }

  private static PrivateKey privateKey(String file) throws Exception {
    String base64 = Files.readString(Path.of(file)).replaceAll("-----.*-----", "");
    byte[] der = Base64.getMimeDecoder().decode(base64);
    return KeyFactory.getInstance("EC").generatePrivate(new PKCS8EncodedKeySpec(der));
  }
}
