// Whether `holds` is true from `first` to `last`. Of a long range it tries both ends and `most` points between.
template <typename Test>
bool ForAll(int64_t first, int64_t last, int64_t most, Test holds)
{
    for (int64_t at = first; at < last; at += (last - first) / most + 1) {
        if (!holds(at)) {
            return false;
        }
    }
    return first > last || holds(last);
}

// Runs `passes` unless it has passed with these arguments before. Each lambda has a memory of its own.
template <typename Test>
bool Once(const std::vector<double>& arguments, Test passes)
{
    static thread_local std::set<std::string> passed;
    const std::string key(reinterpret_cast<const char*>(arguments.data()), arguments.size() * sizeof(double));
    if (passed.size() > 4096) {
        passed.clear();
    }
    return passed.count(key) != 0 || (passes() && passed.insert(key).second);
}

