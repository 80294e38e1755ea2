import java.io.File;
import java.io.FileInputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.List;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/**
 * Usage: Vehicle URL ONE.p12 OTHER.p12
 *
 * <p>Posts twice from a key store that has both certificates, and prints each status. They swap
 * aliases in between, since without a hint Java picks by alias.
 */
public class Vehicle {
    public static void main(String[] arguments) throws Exception {
        var password = "password".toCharArray();
        var protection = new KeyStore.PasswordProtection(password);
        for (var aliases : List.of(List.of("a", "b"), List.of("b", "a"))) {
            var store = KeyStore.getInstance("JKS");
            store.load(null, null);
            for (int index = 0; index < 2; index++) {
                var file = KeyStore.getInstance(new File(arguments[index + 1]), password);
                store.setEntry(aliases.get(index), file.getEntry("own", protection), protection);
            }
            var certificates = CertificateFactory.getInstance("X.509");
            store.setCertificateEntry("gateway", certificates.generateCertificate(new FileInputStream("cert.pem")));

            var keys = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
            keys.init(store, password);
            var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
            trust.init(store);
            var tls = SSLContext.getInstance("TLS");
            tls.init(keys.getKeyManagers(), trust.getTrustManagers(), null);

            var post = HttpRequest.newBuilder(URI.create(arguments[0])).POST(HttpRequest.BodyPublishers.ofString("blob"));
            var client = HttpClient.newBuilder().sslContext(tls).build();
            System.out.println(client.send(post.build(), BodyHandlers.discarding()).statusCode());
        }
    }
}
