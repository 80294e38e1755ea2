import java.io.InputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/**
 * Posts a file with Expect: 100-continue, and prints the answer's version, status and body.
 *
 * <p>Usage: java Post.java HTTP_1_1|HTTP_2 URL FILE AUTHORITY TOKEN
 */
class Post {
  public static void main(String[] arguments) throws Exception {
    HttpClient client =
        HttpClient.newBuilder()
            .version(HttpClient.Version.valueOf(arguments[0]))
            .sslContext(trusting(Path.of(arguments[3])))
            .build();
    HttpRequest request =
        HttpRequest.newBuilder(URI.create(arguments[1]))
            .header("Authorization", "Bearer " + arguments[4])
            .expectContinue(true)
            .POST(HttpRequest.BodyPublishers.ofFile(Path.of(arguments[2])))
            .build();
    HttpResponse<String> answer = client.send(request, HttpResponse.BodyHandlers.ofString());
    System.out.println(answer.version() + " " + answer.statusCode() + " " + answer.body());
  }

  private static SSLContext trusting(Path authority) throws Exception {
    KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
    store.load(null, null);
    try (InputStream pem = Files.newInputStream(authority)) {
      CertificateFactory factory = CertificateFactory.getInstance("X.509");
      store.setCertificateEntry("authority", factory.generateCertificate(pem));
    }
    TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
    trust.init(store);
    SSLContext context = SSLContext.getInstance("TLS");
    context.init(null, trust.getTrustManagers(), null);
    return context;
  }
}
