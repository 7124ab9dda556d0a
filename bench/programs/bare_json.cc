/* The least that reading a JSON tensor can cost: simdjson on bytes that are already in memory.
 *
 * Usage: bare_json REQUEST_FILE SECONDS
 *
 * Prints the microseconds of processor time for one reading, and the first input's largest value.
 */
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <simdjson.h>
#include <sstream>
#include <vector>

int main(int argc, char **argv)
try {
    if (argc != 3) {
        std::fputs("bare_json: give REQUEST_FILE SECONDS\n", stderr);
        return EXIT_FAILURE;
    }
    std::ostringstream file;
    file << std::ifstream(argv[1]).rdbuf();
    const simdjson::padded_string body(file.str());
    const std::clock_t length = std::strtol(argv[2], nullptr, 10) * CLOCKS_PER_SEC;
    simdjson::ondemand::parser parser;
    std::vector<float> values;
    const auto read = [&] {
        values.clear();
        simdjson::ondemand::document request = parser.iterate(body);
        for (const double value : request["inputs"].at(0)["data"])
            values.push_back(static_cast<float>(value));
    };

    read(); /* Every allocation is made before the clock starts. */
    const std::clock_t start = std::clock();
    long count = 0;
    for (; std::clock() - start < length; count++)
        read();
    std::printf("%f %.9g\n", static_cast<double>(std::clock() - start) / static_cast<double>(count),
                static_cast<double>(*std::max_element(values.begin(), values.end())));
    return EXIT_SUCCESS;
} catch (const std::exception &error) {
    std::fprintf(stderr, "bare_json: %s\n", error.what());
    return EXIT_FAILURE;
}
