import java.io.BufferedReader;
import java.io.InputStreamReader;

/**
 * Runs one class's main once for each line of standard input, which holds its arguments apart by
 * tabs. In a JVM of its own, a short run of Kafka's benchmarks would measure their compilation.
 */
public class Again {
    public static void main(String[] arguments) throws Exception {
        var main = Class.forName(arguments[0]).getMethod("main", String[].class);
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            main.invoke(null, (Object) line.split("\t"));
            System.out.println("end of the run");
        }
    }
}
