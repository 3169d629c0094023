// For each query, the nearest points of its cloud within a radius.
#include <atomic>
#include <numeric>
#include <optional>

#include "graph/nearest.h"
#include "runtime/binder.h"
#include "structure/writer.h"

namespace jsparse {
namespace {

// Queries that are searched for together.
constexpr int64_t kQueries = 128;

// Each coordinate is the sum of one or two floats. A point whose cloud is negative is left out.
template <class I, class T>
struct Points {
  Matrices<const T> words;
  Span<const I> clouds;

  static Points bind(Matrices<const T> words, Span<const I> clouds) { return {words, clouds}; }
  int64_t dims() const { return words.rows; }
  double high(int64_t i, int64_t axis) const { return words[i][axis * words.columns]; }
  double low(int64_t i, int64_t axis) const { return words.columns > 1 ? words[i][axis * 2 + 1] : 0; }
};

double nearest_image(double x, double period) {
  return std::isinf(period) || std::abs(x) <= period / 2 ? x : std::remainder(x, period);
}

// The distance between any two points, with no overflow or underflow. It is -1 for NaN.
template <class I, class T>
double careful_distance(const Points<I, T>& a, int64_t i, const Points<I, T>& b, int64_t j,
                        const std::vector<double>& periods) {
  double distance = 0;
  for (int64_t axis = 0; axis < a.dims(); ++axis) {
    double gap = (a.high(i, axis) - b.high(j, axis)) + (a.low(i, axis) - b.low(j, axis));
    gap = nearest_image(gap, periods[axis]);
    if (std::isnan(gap)) return -1;
    distance = std::hypot(distance, gap);
  }
  return distance;
}

// Points by cloud. Those of a cloud are in a tree, except for strays, whose coordinates no double holds
// or whose squared differences could overflow one.
struct Clouds {
  std::vector<int64_t> ids, members, strays;  // The last two hold numbers, which rise within a cloud.
  std::vector<Range> members_of, strays_of;
  std::optional<KdForest> forest;

  template <class I, class T>
  Clouds(const Pool& pool, const Points<I, T>& points, const std::vector<double>& periods) {
    int64_t count = points.words.count, dims = points.dims();
    Scratch<double> coordinates(count * dims + 1);
    std::vector<uint8_t> is_stray(count);
    auto convert = [&](Range r) {
      for (int64_t i = r.begin; i < r.end; ++i)
        for (int64_t axis = 0; axis < dims; ++axis) {
          double high = points.high(i, axis), low = points.low(i, axis);
          double x = nearest_image(high + low, periods[axis]);
          bool is_moderate = std::abs(x) < 0x1p400;
          is_stray[i] |= !is_moderate || (high + low) - high != low;
          coordinates[i * dims + axis] = x;
        }
    };
    pool.ranges(count, convert, kGrain);
    std::vector<int64_t> cloud_of(points.clouds.data, points.clouds.end());
    group(pool, cloud_of, is_stray, {coordinates.get(), count, dims});
  }

  void group(const Pool& pool, const std::vector<int64_t>& cloud_of, const std::vector<uint8_t>& is_stray,
             Matrix<const double> coordinates) {
    for (int64_t i = 0; i < coordinates.rows; ++i)
      if (cloud_of[i] >= 0) members.push_back(i);
    auto before = [&](int64_t i, int64_t j) { return cloud_of[i] < cloud_of[j]; };
    if (!std::is_sorted(members.begin(), members.end(), before))
      std::stable_sort(members.begin(), members.end(), before);
    std::vector<int64_t> regular;
    std::vector<Range> regular_of;
    for (int64_t p = 0; p < std::ssize(members);) {
      int64_t first = p, first_stray = strays.size(), first_regular = regular.size();
      ids.push_back(cloud_of[members[p]]);
      for (; p < std::ssize(members) && cloud_of[members[p]] == ids.back(); ++p)
        (is_stray[members[p]] ? strays : regular).push_back(members[p]);
      members_of.push_back({first, p});
      strays_of.push_back({first_stray, std::ssize(strays)});
      regular_of.push_back({first_regular, std::ssize(regular)});
    }
    forest.emplace(pool, coordinates, std::move(regular), regular_of);
  }
};

// Some queries of one cloud: at places of their tree, or else of their list of strays.
struct Task {
  Range queries;
  bool are_strays;
  int64_t cloud;  // Among those of the points.
};

std::vector<Task> tasks_of(const Clouds& queries, const Clouds& points) {
  std::vector<Task> tasks;
  for (size_t c = 0; c < queries.ids.size(); ++c) {
    auto [match, end] = std::equal_range(points.ids.begin(), points.ids.end(), queries.ids[c]);
    if (match == end) continue;
    for (bool are_strays : {false, true}) {
      Range all = are_strays ? queries.strays_of[c] : queries.forest->node(c).places;
      for (int64_t p = all.begin; p < all.end; p += kQueries)
        tasks.push_back({{p, std::min(p + kQueries, all.end)}, are_strays, match - points.ids.begin()});
    }
  }
  return tasks;
}

// A tree looks at a share of the points that grows exponentially with the dimension.
bool suits_products(int64_t points, int64_t dims) {
  return dims > 4 && points > 64 && std::log2(points) < 2 * dims + 2;
}

// The search, which is the same for all types of operands.
class Search {
 public:
  using Distance = std::function<double(int64_t query, int64_t point)>;

  Search(const Pool& pool, const Clouds& queries, const Clouds& points, const std::vector<double>& periods,
         int64_t most, double radius, Distance careful)
      : queries_(queries), points_(points), most_(most), radius_(radius), careful_(std::move(careful)) {
    if (!std::all_of(periods.begin(), periods.end(), [](double period) { return std::isinf(period); }))
      periods_ = periods.data();
    blocks_.resize(points.ids.size());
    for (size_t c = 0; c < blocks_.size(); ++c) {
      Range places = points.forest->node(c).places;
      if (!periods_ && suits_products(places.size(), points.forest->dims()))
        blocks_[c].emplace(pool, *points.forest, places);
    }
  }

  int64_t query_of(const Task& task, int64_t i) const {
    int64_t place = task.queries.begin + i;
    return task.are_strays ? queries_.strays[place] : queries_.forest->number(place);
  }

  void run(const Task& task, std::span<Nearest> nearest) const {
    for (int64_t i = 0; i < task.queries.size(); ++i) {
      int64_t query = query_of(task, i);
      nearest[i].start(most_, radius_, &queries_ == &points_ ? query : -1);
      if (task.are_strays)
        scan(points_.members, points_.members_of[task.cloud], query, nearest[i]);
      else
        scan(points_.strays, points_.strays_of[task.cloud], query, nearest[i]);
    }
    if (task.are_strays) return;
    const KdForest& queries = *queries_.forest;
    if (blocks_[task.cloud]) return blocks_[task.cloud]->search(queries.point(task.queries.begin), nearest);
    for (int64_t i = 0; i < task.queries.size(); ++i)
      search_tree(*points_.forest, task.cloud, periods_, queries.point(task.queries.begin + i), nearest[i]);
  }

 private:
  // The numbers rise, so none can be wanted once the limit is that of NaN.
  void scan(const std::vector<int64_t>& numbers, Range r, int64_t query, Nearest& nearest) const {
    for (int64_t p = r.begin; p < r.end && nearest.limit() >= 0; ++p)
      nearest.offer({careful_(query, numbers[p]), numbers[p]});
  }

  const Clouds &queries_, &points_;
  const double* periods_ = nullptr;
  int64_t most_;
  double radius_;
  Distance careful_;
  std::vector<std::optional<Blocks>> blocks_;
};

// The largest distance that rounds to at most `radius`.
template <class T>
double widened(T radius) {
  if (sizeof(T) == sizeof(double) || !(radius > 0) || std::isinf(radius)) return radius;
  return std::nextafter((double(radius) + std::nextafter(radius, T(INFINITY))) / 2, 0.0);
}

// Writes neighbours as edges, by rising number.
template <class I, class T>
void write_row(std::vector<Neighbour>& found, std::pair<I, T>* edges) {
  constexpr int kFew = 64;
  auto as_edge = [](Neighbour x) { return std::pair<I, T>(x.number, x.distance < 0 ? NAN : x.distance); };
  if (found.size() > kFew) {
    std::sort(found.begin(), found.end(), [](Neighbour a, Neighbour b) { return a.number < b.number; });
    std::transform(found.begin(), found.end(), edges, as_edge);
    return;
  }
  // Counting the lower numbers vectorises, so for a few it beats a sort.
  I numbers[kFew];
  int size = int(found.size());
  for (int i = 0; i < size; ++i) numbers[i] = I(found[i].number);
  for (int i = 0; i < size; ++i) {
    I rank = 0;
    for (int j = 0; j < size; ++j) rank += numbers[j] < numbers[i];
    edges[rank] = as_edge(found[i]);
  }
}

// The queries come in the order of their tree, so the rows are held until all their lengths are known.
template <class I, class T>
void write_graph(const Search& search, const std::vector<Task>& tasks, const Result<I, T>& out) {
  const Pool& pool = out.pool;
  std::vector<std::vector<std::pair<I, T>>> edges(tasks.size());
  std::vector<std::vector<Nearest>> of_worker(pool.threads, std::vector<Nearest>(kQueries));
  std::atomic<int64_t> count = 0;
  std::fill_n(out.indptr, out.rows + 1, 0);
  pool.run(tasks.size(), [&](int64_t t, int worker) {
    std::span<Nearest> rows(of_worker[worker].data(), tasks[t].queries.size());
    search.run(tasks[t], rows);
    int64_t size = 0;
    for (const Nearest& row : rows) size += row.found.size();
    if ((count += size) > out.capacity) return;
    edges[t].resize(size);
    std::pair<I, T>* next = edges[t].data();
    for (size_t i = 0; i < rows.size(); ++i) {
      write_row(rows[i].found, next);
      next += rows[i].found.size();
      out.indptr[search.query_of(tasks[t], i) + 1] = I(rows[i].found.size());
    }
  });
  if (count > out.capacity) {
    std::fill_n(out.indptr, out.rows + 1, 0);
    out.finish(0);
    out.needed.report(count, out.capacity);
    return;
  }
  std::partial_sum(out.indptr, out.indptr + out.rows + 1, out.indptr);
  pool.run(tasks.size(), [&](int64_t t, int) {
    const std::pair<I, T>* edge = edges[t].data();
    for (int64_t i = 0; i < tasks[t].queries.size(); ++i) {
      int64_t query = search.query_of(tasks[t], i);
      for (int64_t p = out.indptr[query]; p < out.indptr[query + 1]; ++p, ++edge) {
        out.indices[p] = edge->first;
        out.values[p] = edge->second;
      }
    }
  });
  out.finish(count);
}

// If `are_same`, the queries are the points, and none is its own neighbour.
template <class I, class T>
void near_points(const Pool& pool, Points<I, T> points, Points<I, T> queries, Span<const T> box,
                 Scalar<const T> radius, int64_t most, bool are_same, NewPattern<I, T> result) {
  std::vector<double> periods(box.data, box.end());
  Clouds of_points(pool, points, periods);
  std::optional<Clouds> others;
  const Clouds& of_queries = are_same ? of_points : others.emplace(pool, queries, periods);
  auto careful = [&](int64_t i, int64_t j) { return careful_distance(queries, i, points, j, periods); };
  Search search(pool, of_queries, of_points, periods, most, widened(*radius), careful);
  const int64_t shape[] = {queries.words.count, points.words.count};
  write_graph(search, tasks_of(of_queries, of_points), Result<I, T>(pool, result, shape));
}
Register near_points_kernel("near_points", JSPARSE_TEMPLATE(near_points), kIndices, kReals);

}  // namespace
}  // namespace jsparse
